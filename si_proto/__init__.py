"""The scheduler interface (`si.v1`) and ykshim's own services (`ykshim.v1`)."""
