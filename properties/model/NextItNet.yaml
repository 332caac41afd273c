class: recbole_mindsim.model.stock:NewsNextItNet

# RecBole's own settings and defaults.
kernel_size: 3
block_num: 5
dilations: [1, 4]
