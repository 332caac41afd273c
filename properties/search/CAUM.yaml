dropout: [0.0, 0.1, 0.2, 0.3, 0.5]
n_heads: [2, 4, 8]
negatives: [4, 8, 16]
