"""The engine interface (`base`), backend selection (`registry`) and the three backends."""
