-- One row per row of published_periods and aspect, with the mentions counted by polarity.
-- `kind` is 'named' or 'discovered'.
select
    periods.*,
    aspects.aspect_id,
    aspects.aspect_name,
    aspects.kind,
    zero_if_covered(counts.n_positive, periods.coverage) as n_positive,
    zero_if_covered(counts.n_negative, periods.coverage) as n_negative,
    zero_if_covered(counts.n_mixed, periods.coverage) as n_mixed,
    zero_if_covered(counts.n_neutral, periods.coverage) as n_neutral,
    zero_if_covered(counts.n_negative + counts.n_mixed, periods.coverage) as n_complaints
from published_periods as periods
cross join aspects
left join mention_counts as counts using (app_id, segment, aspect_id, grain, period_start)
