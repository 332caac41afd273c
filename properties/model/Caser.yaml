class: recbole_mindsim.model.stock:NewsCaser

# RecBole's own settings and defaults.
dropout_prob: 0.4
nv: 4
nh: 8
