-- The date of the newest review with text, on which the rolling windows end.
select max(last_reviewed_at)::date from apps
