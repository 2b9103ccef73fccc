-- Which statistically significant spikes and surges occurred this week?
select app_name, aspect_name, kind, period_start, period_end, observed, expected, message
from alerts
where
    kind in ('complaint_spike', 'volume_surge')
    and (resolved_at is null or period_end > (select max(last_reviewed_at)::date - 7 from apps))
order by kind asc, observed desc
