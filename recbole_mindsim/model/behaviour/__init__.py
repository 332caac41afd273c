"""The behaviour model, which turns a user model's scores into what people do."""
