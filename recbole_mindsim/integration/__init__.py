"""All that registers with or patches RecBole."""
