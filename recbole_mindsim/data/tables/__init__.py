"""Files of rows and columns, whatever they hold."""
