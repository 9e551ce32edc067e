"""The code that runs inside an environment. The host packs it as data, and never imports it."""
