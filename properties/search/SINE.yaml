interest_size: [2, 3, 4]
