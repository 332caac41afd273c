"""Adapts RecBole's ``Trainer`` to impressions, and to models that are trained in several stages."""
