short_item_length: [1, 2, 4]
