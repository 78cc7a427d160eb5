"""The rules that make attribution input out of delivered rows: tables in, tables out."""
