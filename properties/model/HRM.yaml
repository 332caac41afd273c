class: recbole_mindsim.model.stock:NewsHRM

# RecBole's own settings and defaults.
high_order: 2
dropout_prob: 0.2
pooling_type_layer_1: max
pooling_type_layer_2: max
