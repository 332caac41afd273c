dropout: [0.0, 0.1, 0.2, 0.3, 0.5]
archive_size: [3, 5, 10]
orthogonality: [0.0, 0.01, 0.1, 1.0]
