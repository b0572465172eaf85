"""Requests, turned into changes of the partition and answered as YuniKorn answers them."""
