-- One row per app, store and day with reviews that is covered by a source that includes replies.
with days as (
    select distinct
        app_id,
        store,
        day
    from review_sources
)

select days.* from days
semi join warehouse.main.coverage
    on
        days.app_id = coverage.app_id
        and days.store = coverage.store
        and days.day between coverage.first_day and coverage.last_day
        and coverage.has_replies
