"""The compiled code that samples readers' responses. ``layout`` describes the arrays that it works on.

Nothing here allocates memory or checks an index: each function fills arrays that it is given, and trusts its caller.
A function that takes ``row`` works on that one reader. One that takes ``first`` and ``last`` is called by Python,
and works on ``rows[first:last]``, so that several threads can divide a batch. ``tests/reference.py`` does the same
in plain Python.
"""
