"""Expected against observed: day states, what to run, whom to tell. No Dagster here."""
