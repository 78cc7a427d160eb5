"""Daily holdings and benchmark files in, audited attribution input out."""
