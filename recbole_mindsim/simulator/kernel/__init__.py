"""The compiled step. ``layout`` says what it works on, and ``step`` holds what Python calls.

Nothing here allocates: each function fills arrays that it is given. ``simulator.reference`` is the plain form.
"""
