dropout: [0.0, 0.1, 0.2, 0.3, 0.5]
negatives: [4, 8, 16]
