-- Which problems do our customers have more than other banks' or wallets'?
select
    app_name, problem_name, n_reports, rate, n_peers, peer_rate, rate_gap_low, rate_gap_high,
    coalesce(verdict, if(ratings.coverage = 'none', 'not covered', 'none reported')) as verdict
from app_ratings as ratings left join problem_peers using (app_id, app_name, grain)
where grain = 'last_90_days'
qualify
    problem_peers.verdict = 'worse'
    or row_number() over (partition by app_id order by rate_gap_low desc, problem_id asc) = 1
order by app_name asc, rate_gap_low desc
