user_weight: [1, 2, 5, 10, 20]
# Trials that agree on the keys below share one first stage.
dropout: [0.1, 0.2, 0.4]
n_layers: [1, 2]
