"""The smoke suite. It runs inside the environment under test, as the zipapp that `image.payload` makes.

The supervisor (`cli`, `plan`, `schedule`, `process`, `report`) needs only the standard library, so it
outlives anything that torch does. `worker` and `checks` run in its child processes.
"""
