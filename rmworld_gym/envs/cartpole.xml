<mujoco model="rmworld cart-pole">
  <compiler angle="radian"/>
  <option timestep="0.0125" integrator="RK4" gravity="0 0 -9.81">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <body name="cart">
      <!-- Soft end stops, half a metre beyond the track limit. -->
      <joint name="slider" type="slide" axis="1 0 0" range="-2 2" solreflimit="0.1 1" damping="0.1"/>
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
      <body name="pole">
        <joint name="hinge" type="hinge" axis="0 1 0" damping="0.002"/>
        <!-- A uniform rod of 0.1 kg and 1 m: m l^2 / 12 about its middle. -->
        <inertial pos="0 0 0.5" mass="0.1" diaginertia="0.00833333333333 0.00833333333333 0.00001"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="force" joint="slider"/>
  </actuator>
</mujoco>
