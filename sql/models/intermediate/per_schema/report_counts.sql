-- One row per app, segment, subject (named aspect or problem), grain and period with reports.
-- `k` is the number of reports, and non_surge_k the number outside surge days.
-- A segment is a subset of an app's reviews (see segments.sql), and a grain is a period length.
select
    app_id,
    segments.segment,
    days.level,
    days.subject_id,
    calendar.grain,
    calendar.period_start,
    sum(days.n_reports)::integer as k,
    sum(if(days.is_surge_day, 0, days.n_reports))::integer as non_surge_k
from daily_report_counts as days
inner join segments using (app_id, store)
inner join calendar using (day)
where
    segments.segment in ('all', 'local') and is_in_segment(segments.segment, days.country)
    and (days.level = 'problem' or calendar.grain != 'day')
group by all
