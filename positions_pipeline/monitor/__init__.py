"""Works out each trading day's state, what to run next and whom to alert, without using Dagster."""
