class: recbole_mindsim.model.stock:NewsGRU4Rec

# RecBole's own settings and defaults.
hidden_size: 128
num_layers: 1
dropout_prob: 0.3
