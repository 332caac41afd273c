"""The models of a reader's clicks, reading time and visits. The file ``fit_X.py`` fits the model in ``X.py``."""
