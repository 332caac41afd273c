class: recbole_mindsim.model.stock:NewsNARM

# RecBole's own settings and defaults.
hidden_size: 128
n_layers: 1
dropout_probs: [0.25, 0.5]
