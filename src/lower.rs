//! From a graph to a plan: a kernel for each node that isn't fused, and a virtual buffer for each value
//! that passes between kernels.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::gpu::{Buffer, Gpu, Plan};
use crate::graph::{Expr, Graph, Node, Number, Op, Phase, Pooling, Port, Scope, Strided, Value};
use crate::kernel::{Batch, Channels, Clocks, Epilogue, Kernels, Matrices, Register};
use crate::{Error, Result};

/// A graph, with the buffers that its plans have in common.
pub struct Lowering {
    graph: Arc<Graph>,
    /// Each kernel's nodes, by the first of them.
    kernels: BTreeMap<Value, Vec<Value>>,
    /// The values that a kernel must store, since the caller or another kernel reads them.
    stored: BTreeSet<Value>,
    /// The constants, and what the forward pass stores. A backward plan finds them here.
    buffers: BTreeMap<Value, Buffer>,
}

/// One phase of a graph, on some images.
pub struct Request<'a> {
    pub kernels: &'a Kernels,
    pub phase: Phase,
    /// A buffer for each input, and for each output that is wanted.
    pub ports: &'a BTreeMap<Port, Buffer>,
    pub batch: Batch,
    /// The part of `batch` that is new. The rest has been through this phase earlier in the plan,
    /// with dropout off, so the kernels before the first dropout leave it out.
    pub fresh: Batch,
    /// They decide what dropout drops. Without them it is off.
    pub clocks: Option<&'a Clocks>,
}

impl Lowering {
    /// For buffers that are laid out as `whole` says.
    pub fn new(gpu: &Gpu, graph: Arc<Graph>, whole: Batch) -> Result<Self> {
        let mut kernels = BTreeMap::<_, Vec<_>>::new();
        let mut stored = BTreeSet::from_iter(graph.outputs().values().copied());
        for (value, node) in graph.nodes().filter(|(_, node)| node.is_computed()) {
            let kernel = graph.kernel_of(value);
            kernels.entry(kernel).or_default().push(value);
            let inputs = node.inputs.iter().map(|&input| graph.stored_as(input));
            stored.extend(inputs.filter(|&input| graph.kernel_of(input) != kernel));
        }
        let mut buffers = BTreeMap::new();
        for &value in stored.iter().filter(|&&value| graph[value].phase == Phase::Forward) {
            let buffer = match &graph[value].op {
                Op::Input(..) => continue,
                Op::Constant(values) => gpu.constant(values)?,
                _ => gpu.scratch(words(&graph[value], whole))?,
            };
            buffers.insert(value, buffer);
        }
        Ok(Self { graph, kernels, stored, buffers })
    }

    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// The virtual buffer in which the forward pass leaves a value.
    pub fn buffer(&self, value: Value) -> Option<&Buffer> {
        self.buffers.get(&value)
    }

    pub fn plan(&self, request: &Request) -> Result<Plan> {
        let graph = &*self.graph;
        let max_pools = graph.nodes().filter(|(_, node)| matches!(node.op, Op::MaxPool(_)));
        let mut planner = Planner {
            graph,
            request,
            buffers: self.buffers.clone(),
            tagged: BTreeSet::new(),
            last_max_pool: max_pools.map(|(value, _)| value).max(),
        };
        for (value, node) in graph.nodes() {
            let port =
                if let Op::Input(port, _) = node.op { Some(port) } else { graph.port_of(value) };
            planner.buffers.extend(
                port.and_then(|port| request.ports.get(&port)).map(|it| (value, it.clone())),
            );
        }

        let mut plan = Plan::new(request.kernels.gpu());
        let mut batch = request.fresh;
        for nodes in self.due(request) {
            if request.clocks.is_some() && nodes.iter().any(|&value| graph[value].op.is_dropout()) {
                batch = request.batch;
            }
            plan.append(planner.kernel(nodes, &self.stored, batch)?.named(&graph[nodes[0]].layer));
        }
        Ok(plan)
    }

    /// The kernels to run: all of the forward pass, or those of the backward pass that the wanted
    /// outputs need.
    fn due(&self, request: &Request) -> Vec<&[Value]> {
        let graph = &self.graph;
        let wanted = graph.outputs().iter().filter(|(port, _)| request.ports.contains_key(port));
        let mut needed: BTreeSet<_> = wanted.map(|(_, &value)| graph.kernel_of(value)).collect();
        let mut due = Vec::new();
        for (kernel, nodes) in
            self.kernels.iter().rev().filter(|(kernel, _)| graph[**kernel].phase == request.phase)
        {
            if request.phase == Phase::Forward || needed.contains(kernel) {
                let inputs = nodes.iter().flat_map(|&it| &graph[it].inputs);
                needed.extend(inputs.map(|&it| graph.kernel_of(graph.stored_as(it))));
                due.push(&nodes[..]);
            }
        }
        due.reverse();
        due
    }
}

/// The size of a buffer for a node's result.
pub fn words(node: &Node, whole: Batch) -> usize {
    let each = node.result.number.words(node.result.size());
    match node.result.scope {
        Scope::Image => whole.values(each),
        Scope::Model => whole.models() * each,
        Scope::Graph => each,
    }
}

/// One plan in the making.
struct Planner<'a> {
    graph: &'a Graph,
    request: &'a Request<'a>,
    buffers: BTreeMap<Value, Buffer>,
    /// The unpooled gradients that are stored pooled instead, for kernels that visit only the winners.
    tagged: BTreeSet<Value>,
    last_max_pool: Option<Value>,
}

impl Planner<'_> {
    /// The kernel for the first of `nodes`, with the others in its epilogue.
    fn kernel(&mut self, nodes: &[Value], stored: &BTreeSet<Value>, batch: Batch) -> Result<Plan> {
        let epilogue = self.epilogue(nodes, stored)?;
        let kernels = self.request.kernels;
        let node = &self.graph[nodes[0]];
        let input = |place: usize| self.buffer(node.inputs[place]);
        let is_tagged = |place: usize| self.tagged.contains(&node.inputs[place]);
        match &node.op {
            Op::Convolve(it) if self.last_max_pool > Some(nodes[0]) => {
                kernels.keeping_ties().convolve(it, batch, input(0)?, input(1)?, epilogue)
            }
            Op::Convolve(it) => kernels.convolve(it, batch, input(0)?, input(1)?, epilogue),
            Op::InputGradient(it) if is_tagged(0) => {
                kernels.winners_input_gradient(it, batch, input(0)?, input(1)?, epilogue)
            }
            Op::InputGradient(it) => {
                kernels.input_gradient(it, batch, input(0)?, input(1)?, epilogue)
            }
            Op::WeightGradient(it) if is_tagged(1) => kernels.winners_weight_gradient(
                it,
                batch,
                input(0)?,
                input(1)?,
                self.buffer(nodes[0])?,
            ),
            Op::WeightGradient(it) => {
                kernels.weight_gradient(it, batch, input(0)?, input(1)?, self.buffer(nodes[0])?)
            }
            Op::MaxPool(it) | Op::Argmax(it) => kernels.max_pool(it, batch, input(0)?, epilogue),
            Op::Unpool(it) => {
                let argmax = (input(1)?, self.graph[node.inputs[1]].result.number);
                kernels.max_pool_gradient(it, batch, input(0)?, argmax, epilogue)
            }
            Op::AveragePool(it) => kernels.average_pool(it, batch, input(0)?, epilogue),
            Op::AverageUnpool(it) => kernels.average_pool_gradient(it, batch, input(0)?, epilogue),
            Op::MatMul(it) => {
                let operands = [self.matrices(node.inputs[0])?, self.matrices(node.inputs[1])?];
                kernels.matmul(it, batch, operands, epilogue)
            }
            Op::Reduce(reduction, rows) => {
                let inputs = (0..node.inputs.len()).map(input).collect::<Result<Vec<_>>>()?;
                kernels.reduce(*reduction, rows, batch, &inputs, &epilogue)
            }
            &Op::Channelwise(operation, channels) => {
                let size = self.graph[node.inputs[0]].result.size();
                let inputs = (0..node.inputs.len()).map(input).collect::<Result<_>>()?;
                let work = Channels { operation, channels, size, inputs };
                match node.result.scope {
                    Scope::Model => kernels.sum_channels(&work, batch, self.buffer(nodes[0])?),
                    _ => kernels.map_channels(&work, batch, &epilogue),
                }
            }
            // Parameters that several layers share have a sum of gradients.
            Op::Map(_) if node.result.scope == Scope::Model => {
                kernels.map_loads(node.result.size(), batch.for_models(), &epilogue)
            }
            Op::Map(_) | Op::Broadcast(_) | Op::Pick(_) | Op::Place(_) => {
                kernels.map_loads(node.result.size(), batch, &epilogue)
            }
            Op::Gather(it) => kernels.gather(it, batch, input(0)?, epilogue),
            Op::ScatterAdd(it) => kernels.scatter_add(it, batch, input(0)?, epilogue),
            Op::Input(..) | Op::Constant(_) => Ok(Plan::new(kernels.gpu())),
        }
    }

    fn epilogue(&mut self, nodes: &[Value], stored: &BTreeSet<Value>) -> Result<Epilogue> {
        let graph = self.graph;
        let mut epilogue = Epilogue::default();
        epilogue.clocks = self.request.clocks.cloned();
        let mut registers = BTreeMap::new();
        for &value in nodes {
            let node = &graph[value];
            let is_fused = node.fused_into.is_some();
            let is_off = node.op.is_dropout() && epilogue.clocks.is_none();
            epilogue.notes.extend((is_fused && !is_off).then(|| note(node)));
            let register = match &node.op {
                Op::Map(expr) => {
                    let inputs = self.load(&mut epilogue, &mut registers, node)?;
                    epilogue.apply(expr, &inputs)
                }
                Op::Broadcast(_) | Op::Pick(_) | Op::Place(_) => {
                    self.load_moved(&mut epilogue, node)?
                }
                Op::Unpool(pooling) if is_fused => {
                    let inputs = self.load(&mut epilogue, &mut registers, node)?;
                    if self.only_winners_are_read(value, pooling) {
                        self.tagged.insert(value);
                        epilogue.tag(inputs[0], inputs[1], self.place(value, 4)?);
                    } else {
                        epilogue.unpool(
                            inputs[0],
                            inputs[1],
                            pooling.output(),
                            self.place(value, 1)?,
                        );
                    }
                    continue;
                }
                Op::Argmax(_) => Epilogue::ARGMAX,
                op => {
                    epilogue.pool |= is_fused && matches!(op, Op::MaxPool(_));
                    Epilogue::RESULT
                }
            };
            registers.insert(value, register);
            if stored.contains(&value) {
                epilogue.store(register, self.place(value, 1)?, node.result.number);
            }
        }
        Ok(epilogue)
    }

    /// A register for each of a node's inputs. Those that the epilogue doesn't hold yet, it loads.
    fn load(
        &self,
        epilogue: &mut Epilogue,
        registers: &mut BTreeMap<Value, Register>,
        node: &Node,
    ) -> Result<Vec<Register>> {
        for &input in &node.inputs {
            let result = &self.graph[input].result;
            if let Entry::Vacant(entry) = registers.entry(input) {
                entry.insert(match result.scope {
                    _ if self.graph[input].is_inlined => {
                        self.load_moved(epilogue, &self.graph[input])?
                    }
                    Scope::Graph => epilogue.load_repeating(self.buffer(input)?),
                    Scope::Image | Scope::Model => {
                        epilogue.load(self.buffer(input)?, result.number)
                    }
                });
            }
        }
        Ok(node.inputs.iter().map(|input| registers[input]).collect())
    }

    /// Loads the result of a move straight from its input.
    fn load_moved(&self, epilogue: &mut Epilogue, node: &Node) -> Result<Register> {
        let buffer = self.buffer(node.inputs[0])?;
        Ok(match &node.op {
            Op::Broadcast(_) => {
                epilogue.broadcast(buffer, self.graph[node.inputs[0]].result.size())
            }
            Op::Pick(strided) => epilogue.pick(buffer, strided),
            Op::Place(strided) => epilogue.place(buffer, strided),
            other => unreachable!("{other:?} has no strides"),
        })
    }

    fn matrices(&self, value: Value) -> Result<Matrices<'_>> {
        let node = &self.graph[value];
        let strided = match &node.op {
            Op::Pick(strided) if node.is_inlined => strided.clone(),
            _ => Strided::whole(node.result.size()),
        };
        let buffer = self.buffer(self.graph.stored_as(value))?;
        Ok(Matrices { buffer, strided, is_constant: node.result.scope == Scope::Graph })
    }

    /// Whether an unpooled gradient goes only to kernels that can take it pooled and tagged.
    fn only_winners_are_read(&self, gradient: Value, pooling: &Pooling) -> bool {
        let mut readers = self.graph.nodes().filter(|(_, node)| node.inputs.contains(&gradient));
        self.graph.port_of(gradient).is_none()
            && readers.all(|(_, node)| match &node.op {
                Op::InputGradient(it) | Op::WeightGradient(it) => {
                    it.output() == pooling.input && self.request.kernels.visits_winners(it)
                }
                _ => false,
            })
    }

    /// Where a value is to be stored. If it has no buffer yet, it gets a virtual one that is smaller
    /// than the value by this factor.
    fn place(&mut self, value: Value, factor: usize) -> Result<&Buffer> {
        Ok(match self.buffers.entry(value) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let size = words(&self.graph[value], self.request.batch) / factor;
                entry.insert(self.request.kernels.gpu().scratch(size)?)
            }
        })
    }

    fn buffer(&self, value: Value) -> Result<&Buffer> {
        let missing =
            || Error::Mismatch(format!("no buffer was given for {:?}", self.graph[value].op));
        self.buffers.get(&value).ok_or_else(missing)
    }
}

/// What a dispatch's label calls a fused node.
fn note(node: &Node) -> String {
    match (&node.op, node.phase) {
        (Op::Argmax(_), _) => "argmax".into(),
        _ if node.result.number != Number::F32 => "mask".into(),
        (_, Phase::Forward) => node.layer.clone(),
        (Op::Map(expr), Phase::Backward) if *expr == Expr::sum() => "sum".into(),
        (_, Phase::Backward) => format!("{} gradient", node.layer),
    }
}
