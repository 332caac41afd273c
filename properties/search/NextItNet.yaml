block_num: [1, 2, 5]
