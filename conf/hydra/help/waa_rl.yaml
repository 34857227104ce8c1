app_name: waa-rl
header: ""
footer: ""
template: |
  waa-rl trains a vision-language model to operate a desktop, tells you whether it got better, and exports it.

  Usage: waa-rl [GROUP=OPTION ...] [KEY=VALUE ...]      (in a checkout: python main.py ...)

  GROUP=OPTION picks one of the ready-made options below, and KEY=VALUE changes a single setting.
  Add dry_run=true to any command to check it and see its plan, with nothing loaded or contacted.

  To begin:
    waa-rl hydra.run.dir=outputs/mine               train a tiny model on a toy desktop; repeat it to resume
    waa-rl mode=export hydra.run.dir=outputs/mine   turn that run into a model that you can use
    waa-rl experiments=overnight_laptop             teach and train a real model on real applications, on a CPU
    waa-rl hardware=g5_xlarge mode=validate         test a Windows Agent Arena VM and a real model
    waa-rl -m algo=grpo,gigpo seed=1,2,3            run every combination of these values

  What to do (mode=...), in the order in which you will need it:
    vms        start Windows VMs from WAA's prepared disk (vms.action=up), inspect, reset or remove them
    serve      offer the toy desktop on this machine as if it were a VM
    validate   test the VMs and the model, and estimate how many hours the run will take
    capture    do a task once in capture.app, and get an audited template of it
    discover   explore discover.apps, and get audited templates of what they can do
    learn_app  discover, and then teach the model in one night (use experiments=learn_app)
    tasks      list the tasks and their known problems; tasks.audit=true tries each on a desktop
    collect    record demonstrations from a script, a stronger model or yourself
    sft        teach the model to imitate the demonstrations in sft.data
    train      improve the model by reinforcement learning (the default)
    overnight  evaluate, collect, teach, train and export in one run; experiments=overnight sets it up
    report     write report.html for the run or sweep in hydra.run.dir
    dashboard  save a view of the main metrics in your wandb project
    eval       measure success on each held-out task, without training
    compare    test whether run B is better than run A, given compare.runs=[A,B]
    export     write the model of the run in hydra.run.dir to a folder of its own
    act        have the model carry out act.instruction="..." on a desktop

  Groups and their options. env is the desktop, policy is who acts, hardware is the machine, launch is where
  the job runs, backend is the trainer, algo and technique are how it learns, and experiments are whole runs.

  $APP_CONFIG_GROUPS
  Common keys:
    hydra.run.dir                         the folder for everything that the run produces
    trainer.steps, trainer.max_hours      how long to train
    overnight.hours, overnight.episodes   how much experiments=overnight may take
    trainer.lr, seed                      the learning rate and the random seed
    trainer.eval_episodes                 how many held-out episodes judge the model
    policy.model                          another model, by its hub name or its folder
    policy.lora_checkpoint                an earlier run or adapter to start from, or to evaluate
    env.templates, env.task_dir           a folder of task templates, or of WAA's task files
    env.task_ids, env.eval_task_ids       the tasks to train on and to hold out, written as [a,b]
    env.server_url, env.evaluate_url      the two addresses of one VM; env.vms lists several VMs
    wandb.mode                            auto, online, offline or disabled

  `--cfg job` prints every key with its value, and docs/reference/settings.md explains them.
  The manual begins at docs/README.md.
