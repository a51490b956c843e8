"""Where a study is kept, and what is stored with it."""
