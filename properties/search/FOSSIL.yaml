order_len: [1, 3, 5]
alpha: {uniform: [0.2, 1.0]}
