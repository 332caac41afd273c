hidden_dropout_prob: [0.1, 0.3, 0.5]
n_layers: [1, 2]
