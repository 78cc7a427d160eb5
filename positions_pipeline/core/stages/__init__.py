"""The steps inside each of the five assets. The two fetches share `fetch`."""
