from hypothesis import settings

# The first example compiles, so no deadline; and the same examples on every run.
settings.register_profile("seeded", deadline=None, derandomize=True, database=None, max_examples=60)
settings.load_profile("seeded")
