"""Synthetic news sites whose logs come from a production recommender that never explores.

They share no code with the package. ``site.py`` has the loop that serves every newsroom. Each of ``factors.py``,
``cascade.py`` and ``held_out.py`` has the rules of one newsroom's readers, and the recommenders that it tests.
"""
