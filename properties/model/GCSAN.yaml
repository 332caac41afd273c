class: recbole_mindsim.model.stock:NewsGCSAN

# RecBole's own settings and defaults.
weight: 0.6
n_layers: 2
n_heads: 2
inner_size: 256
hidden_dropout_prob: 0.5
attn_dropout_prob: 0.5
step: 1
