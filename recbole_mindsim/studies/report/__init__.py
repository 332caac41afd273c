"""This package has the tables, plots and HTML pages that the commands' reports are made of."""
