-- Where are we worse than other banks or wallets?
select
    app_name, aspect_name, n_reviews, complaint_rate, n_peers, peer_complaint_rate,
    rate_gap_low, rate_gap_high, verdict
from peer_comparison
where grain = 'last_90_days'
qualify
    verdict = 'worse'
    or row_number() over (partition by app_id order by rate_gap_low desc, aspect_id asc) = 1
order by app_name asc, rate_gap_low desc
