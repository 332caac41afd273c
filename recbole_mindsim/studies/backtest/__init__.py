"""The command ``backtest`` holds the simulator's forecasts against an A/B test that has already run."""
