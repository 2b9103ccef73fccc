-- One row per app, segment, aspect, grain and period with mentions, counted by polarity.
-- A segment is a subset of an app's reviews (see segments.sql), and a grain is a period length.
select
    app_id,
    segments.segment,
    days.aspect_id,
    calendar.grain,
    calendar.period_start,
    sum(days.n_positive)::integer as n_positive,
    sum(days.n_negative)::integer as n_negative,
    sum(days.n_mixed)::integer as n_mixed,
    sum(days.n_neutral)::integer as n_neutral
from daily_mention_counts as days
inner join segments using (app_id, store)
inner join calendar using (day)
where is_in_segment(segments.segment, days.country) and has_grain(segments.segment, calendar.grain)
group by all
