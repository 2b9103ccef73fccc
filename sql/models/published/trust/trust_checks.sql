select
    run_id,
    checks.subject,
    checks.trust,
    checks.reason,
    checks.advice,
    runs.is_current
from warehouse.history.trust_checks as checks
inner join runs using (run_id)
order by runs.run_number, checks.position
