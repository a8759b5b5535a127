"""One test's run: records or replays, holds the fakes and gives the verdict."""
