pooling_type: [average, max]
