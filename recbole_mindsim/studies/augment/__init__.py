"""This package adds simulated users to a small log (``add_users``) and tests whether they help (``augment``)."""
