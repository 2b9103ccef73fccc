-- The five most reported problems of each app, per grain, with their baseline and peer comparisons
-- and a quote. The quote is a confident match of about 80 characters.
-- `change` and `against_peers` are results of significance tests; usual_rate is the baseline rate.
with top_problems as (
    select * from problem_counts
    where grain in ('last_90_days', 'all') and n_reports >= 2
    qualify row_number() over (
        partition by app_id, grain order by n_reports desc, problem_id asc
    ) <= 5
),

quotes as (
    select
        app_id,
        problem_id,
        top_problems.grain,
        arg_max(
            reports,
            (reports.membership - abs(ln(length(reports.evidence) / 80)) / 4, reports.review_id)
        ) as quote
    from top_problems
    inner join review_problems as reports using (app_id, problem_id)
    where reports.reviewed_at >= top_problems.period_start and reports.evidence != ''
    group by all
)

select
    top_problems.*,
    quotes.quote,
    changes.verdict as change,
    changes.usual_rate,
    peers.verdict as against_peers,
    peers.peer_rate
from top_problems
left join quotes using (app_id, problem_id, grain)
left join problem_changes as changes using (app_id, problem_id, grain, period_start)
left join problem_peers as peers using (app_id, problem_id, grain, period_start)
order by top_problems.n_reports desc, problem_id asc, app_id asc
