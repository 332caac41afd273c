class: recbole_mindsim.model.stock:NewsCORE

# RecBole's own settings and defaults.
inner_size: 256
n_layers: 2
n_heads: 2
hidden_dropout_prob: 0.5
attn_dropout_prob: 0.5
dnn_type: trm
sess_dropout: 0.2
item_dropout: 0.2
temperature: 0.07
