-- The rows of period_totals that get a row per aspect. Empty periods are kept so that a time series
-- has no gaps, except for apps that average under one review per period, whose empty periods would
-- make up most of every table. Of the rolling windows (the grains last_7_days and last_90_days),
-- only the latest is kept.
select * from period_totals
qualify
    is_latest
    or (
        coverage != 'none'
        and not starts_with(grain, 'last_')
        and (n_reviews > 0 or avg(n_reviews) over (partition by app_id, segment, grain) >= 1)
    )
