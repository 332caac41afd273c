history_encoder: [positions, lstm]
