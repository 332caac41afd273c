# What tune varies for every model. A model's file here adds to it, and --search_space=FILE replaces both.
# A key takes a list of choices, {uniform: [low, high]} or {loguniform: [low, high]}.
learning_rate: {loguniform: [0.0001, 0.01]}
